"""CFNet A to E and their baselines on ImageNet, at 192 and then 224 px: Table 2 and Figure 6."""

from typing import Any

from _cfnet import QUICK, Table
from _plots import scatter
from _speed import cpu_latency, throughput
from _study import Settings

from keras_mixers.training.run import Run


class ImageNet(Table):
    def settings(self, data: str, row: str) -> Settings:
        """Another size or length keeps the paper's proportions."""
        settings = super().settings(data, row)
        if early_epochs := self.options.epochs * 280 // 300:
            settings |= {"early_epochs": early_epochs, "early_size": self.options.size * 192 // 224}
        return settings

    def measure(self, run: Run, settings: Settings) -> dict[str, Any]:
        return throughput(run) | cpu_latency(run)

    def publish(self) -> None:
        rows = self.table()
        sides = [("Ours", "", self.options.data[0]), ("The paper's", ", paper", "imagenet, paper")]
        panels = [(t, rows, x + end, y) for x in ("CPU ms", "images/s") for t, end, y in sides]
        self.sheet.plot(scatter(panels))


if __name__ == "__main__":
    ImageNet(
        source="cfnet_imagenet",
        data=["imagenet"],
        quick=QUICK | {"models": ["fasternet_t0"], "size": 40, "epochs": 2},
    ).main(__doc__)
