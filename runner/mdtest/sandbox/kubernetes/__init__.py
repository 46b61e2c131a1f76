"""The Kubernetes back end: each sandbox is a pod."""
