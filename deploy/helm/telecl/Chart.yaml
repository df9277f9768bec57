apiVersion: v2
name: telecl
description: A TeleCL server on each node, behind one name
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
