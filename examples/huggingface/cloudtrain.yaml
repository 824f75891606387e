run: python train.py --output_dir outputs --max_steps 15 --save_steps 5 --logging_steps 1
resume_args: --resume_from_checkpoint {checkpoint}
stack: pytorch
requirements: requirements.txt
