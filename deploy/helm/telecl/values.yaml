# cpu, nvidia, amd or intel. It chooses the image's tag and the device plug-in's resource.
driver: cpu
# How many of each node's GPUs its server takes.
deviceCount: 1
# The resource to ask for, if it is not the driver's usual one, such as gpu.intel.com/xe.
deviceResource: ""
# Set this to nvidia for NVIDIA's GPUs, unless its container runtime is the nodes' default.
runtimeClassName: ""
# The ids of the groups that own the nodes' device files, such as render.
supplementalGroups: []

image:
  repository: telecl-server
  # The default is the chart's version followed by the driver, as in 0.2.0-cpu.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name of a Secret with the keys authority.pem and deny-list. Servers obey changes to deny-list while they run.
secretName: telecl-farm

# The address to listen on. On a cluster that has only IPv6, use "[::]".
listenAddress: 0.0.0.0

# How long sessions may go on once a pod is to stop. Meanwhile they are moved to the other servers, unless
# settings.move_on_drain is false.
drainSeconds: 300
# How many servers an update replaces at a time: a number, or a percentage.
maxUnavailable: 1

# Labels by which clients can choose servers with TELECL_MATCH. Each server also has the label node=NAME.
labels: {}
# Further keys of the server's configuration file, such as max_device_sessions or quota.
settings: {}

# A Unix socket on each node, for pods that mount its folder and have the group 7463.
nodeSocket:
  enabled: false
  hostPath: /run/telecl

resources: {}
# Set this if some nodes have no GPU, because a pod that cannot start on them would hold up every update.
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
