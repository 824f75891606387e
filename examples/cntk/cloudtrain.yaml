run: LD_LIBRARY_PATH=$VIRTUAL_ENV/cntk/lib $VIRTUAL_ENV/cntk/bin/python train.py
resume_args: --resume {checkpoint}
checkpoints: step-*/
requirements: requirements.txt
setup: ./setup.sh
