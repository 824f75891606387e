run: $VIRTUAL_ENV/caffe/bin/python train.py
resume_args: --resume {checkpoint}
checkpoints: wave_iter_*.solverstate
requirements: requirements.txt
setup: ./setup.sh
