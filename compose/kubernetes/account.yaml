# For the watcher and the workers. The other pods get no token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: deadhead, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
