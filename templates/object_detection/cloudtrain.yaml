run: python -m cloudtrain_detection train --pipeline_config_path pipeline.config
stack: object-detection

# To fine-tune, have the machine fetch a model, and name it in pipeline.config:
#
# data:
#   pretrained: https://example.com/model.tar.gz
#
# With no `machine`, training runs on this computer. For a host that you can log in to:
#
# machine:
#   provider: ssh
#   host: root@gpu.example.com:22
#
# To rent a GPU on AWS:
#
# machine:
#   provider: aws
#   gpu: T4
