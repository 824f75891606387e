run: python -m cloudtrain_detection train --pipeline_config_path pipeline.config
stack: object-detection

# To fine-tune, have the machine fetch a model, and name it in pipeline.config:
#
# data:
#   pretrained: https://example.com/model.tar.gz
