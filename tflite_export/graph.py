"""A float32 flatbuffer as a graph that can be read and rewritten."""

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

Op = schema.BuiltinOperator


class Graph:
    def __init__(self, flatbuffer: bytes) -> None:
        self.model = flatbuffer_utils.read_model_from_bytearray(bytearray(flatbuffer))
        self.subgraph = self.model.subgraphs[0]
        self.tensors: list[schema.TensorT] = self.subgraph.tensors
        self.operators: list[schema.OperatorT] = self.subgraph.operators

    def __bytes__(self) -> bytes:
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))

    def metadata(self, name: str) -> str:
        """One of the converter's notes, or an empty text."""
        buffers = (
            entry.buffer for entry in self.model.metadata or () if entry.name == name.encode()
        )
        return "".join(
            bytes(self.model.buffers[index].data).rstrip(b"\0").decode() for index in buffers
        )

    def kind(self, operator: schema.OperatorT) -> int:
        code = self.model.operatorCodes[operator.opcodeIndex]
        return int(flatbuffer_utils.get_builtin_code_from_operator_code(code))

    def of_kind(self, *kinds: int) -> list[schema.OperatorT]:
        return [operator for operator in self.operators if self.kind(operator) in kinds]

    def readers(self, tensor: int) -> list[schema.OperatorT]:
        return [operator for operator in self.operators if tensor in operator.inputs]

    def name(self, tensor: int) -> str:
        return str(self.tensors[tensor].name.decode())

    def constant(self, tensor: int) -> np.ndarray | None:
        """A float32 tensor's values, if the file holds them."""
        if tensor < 0 or self.tensors[tensor].type != schema.TensorType.FLOAT32:
            return None
        data = self.model.buffers[self.tensors[tensor].buffer].data
        return (
            None
            if data is None
            else np.frombuffer(data, np.float32).reshape(self.tensors[tensor].shape)
        )

    def activations(self) -> list[int]:
        """The float32 tensors that operations compute."""
        outputs = (int(tensor) for operator in self.operators for tensor in operator.outputs)
        return [t for t in outputs if self.tensors[t].type == schema.TensorType.FLOAT32]

    def set_constant(self, operator: schema.OperatorT, position: int, values: np.ndarray) -> None:
        """Gives one operation new values for a constant input, which others may share."""
        tensor = copy.copy(self.tensors[operator.inputs[position]])
        tensor.name += f"/{len(self.tensors)}".encode()
        tensor.shape, tensor.buffer = list(values.shape), len(self.model.buffers)
        data = np.frombuffer(values.astype(np.float32).tobytes(), np.uint8)
        self.model.buffers.append(schema.BufferT(data=data))
        operator.inputs = list(operator.inputs)
        operator.inputs[position] = len(self.tensors)
        self.tensors.append(tensor)
