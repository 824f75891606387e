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
#   spot: true
# limits:
#   budget: 5
