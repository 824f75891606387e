run: python train.py fit --trainer.max_epochs 20
resume_args: --ckpt_path {checkpoint}
outputs: lightning_logs
stack: pytorch
requirements: requirements.txt
