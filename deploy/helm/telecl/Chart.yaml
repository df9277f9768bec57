apiVersion: v2
name: telecl
description: A TeleCL server on each node, behind one name
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
