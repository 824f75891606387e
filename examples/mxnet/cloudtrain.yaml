run: python train.py
resume_args: --resume {checkpoint}
checkpoints: step-*/
python: "3.10"
requirements: requirements.txt
