# All that `mdtest run --sandbox kubernetes` needs, within one namespace. See docs/kubernetes.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mdtest
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  # Over WebSockets these are a `get`; newer clusters ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec, pods/attach]
    verbs: [get, create]
  # The output of services.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
