# cpu, nvidia, amd or intel. It chooses the image's tag and the device plug-in's resource.
driver: cpu
# How many of each node's GPUs its server takes.
deviceCount: 1
# The resource to ask for, if it is not the driver's usual one, such as gpu.intel.com/xe.
deviceResource: ""
# For NVIDIA, unless its runtime is the nodes' default.
runtimeClassName: ""
# The groups that own the nodes' device files, such as render's id.
supplementalGroups: []

image:
  repository: telecl-server
  # By default the chart's version and the driver, as in 0.2.0-cpu.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret with the keys authority.pem and deny-list. Servers obey the second as it changes.
secretName: telecl-farm

# On a cluster with only IPv6: "[::]".
listenAddress: 0.0.0.0

# How long sessions may go on once a pod is to stop.
drainSeconds: 300
# How many servers an update replaces at a time: a number, or a percentage.
maxUnavailable: 1

# For TELECL_MATCH. Each server also has node=NAME.
labels: {}
# Further keys of the server's configuration file, such as max_device_sessions or quota.
settings: {}

# A Unix socket on each node, for pods that mount its folder and have the group 7463.
nodeSocket:
  enabled: false
  hostPath: /run/telecl

resources: {}
# Set it if some nodes have no GPU: a pod that cannot start there would hold up every update.
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
