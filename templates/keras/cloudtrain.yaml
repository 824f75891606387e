run: python train.py
stack: tensorflow
requirements: requirements.txt
