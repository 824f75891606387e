"""Fits a sine wave, through LightningCLI. It knows nothing of cloudtrain."""

import lightning
import torch
from lightning.pytorch.cli import LightningCLI


class Wave(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
        )

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.layers(batch), batch.sin())
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.003)

    def train_dataloader(self):
        # Lightning saves no random state, so a shuffled run would resume in another order.
        points = torch.rand(800, 1, generator=torch.Generator().manual_seed(0)) * 6 - 3
        return torch.utils.data.DataLoader(points, batch_size=8)


if __name__ == "__main__":
    LightningCLI(Wave, seed_everything_default=0)
