apiVersion: v2
name: toolgate
description: Keeps prompt injections and poisoned memories away from AI agents
type: application
version: 0.1.0
appVersion: 0.1.0
# For the preStop sleep, which needs no shell.
kubeVersion: ">=1.30.0-0"
