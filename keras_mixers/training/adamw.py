"""AdamW in few operations."""

from typing import Any

import keras

from keras_mixers.layers.backend import on_onednn


class OneKernelAdamW(keras.optimizers.AdamW):
    """Keras' update through TensorFlow's kernel for it, which replaces twenty operations."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        import tensorflow as tf

        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, "float32")
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


AdamW = OneKernelAdamW if on_onednn() else keras.optimizers.AdamW
