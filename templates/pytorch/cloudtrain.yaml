run: torchrun train.py
stack: pytorch
requirements: requirements.txt
