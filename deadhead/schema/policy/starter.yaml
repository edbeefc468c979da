# yaml-language-server: $schema=deadhead.schema.json
## The line above gives editors completion. After an upgrade, run: deadhead schema policy > deadhead.schema.json
##
## This policy says what Deadhead may delete. A section that is absent is off.
## Lines with ## explain. Lines with one # are examples: take the # away to use them.
##
##   deadhead policy check    finds mistakes in this file
##   deadhead plan            shows what it would delete, and why

## In a dry run, nothing is written to any cluster. Change this to `enforce` when the plan looks right.
mode: dry-run

## Nothing in these namespaces is deleted. kube-system and Deadhead's own namespace are always protected.
# protect:
#   namespaces: [vault, "prod-*"]

## The most deletions in one period. The next one stops all deletions of its sort, until `deadhead resume --budget`.
budget: {pods: 20000, objects: 500, per: 1h}

## Delete pods that will never run again, such as evicted ones.
pods: {}

## Each rule selects objects, and says how long they may stay. `deadhead policy rules` prints the built-in ones.
rules:
  ## Delete a Job one day after it has finished.
  - {use: finished-jobs, after: 1d}

  ## Delete a preview's Namespace three days after its last deploy. Warn one day before.
  # - name: previews
  #   kinds: [Namespace]
  #   namespaces: ["preview-*"]
  #   allowKinds: [Namespace, PersistentVolumeClaim]
  #   idle: true
  #   after: 3d
  #   warnFor: 1d
  #   uninstall: true
  #   hooks: skip

  ## Delete a ConfigMap that nothing has referred to for a week, once a person has approved that.
  # - {name: unused-config, kinds: [ConfigMap], namespaces: ["team-*"], unused: true, after: 7d, approval: true}

## Delete objects by kube-janitor's annotations, such as `janitor/ttl: 7d`.
# ttl: {}

## The label that says which team an object belongs to. Warnings and reports name that owner.
# owners: {from: ["label:team"]}

## Delete only at these times.
# schedule: {timezone: Europe/Berlin, windows: ["Mon-Fri 09:00-16:00"]}

## What a core, a GiB and a load balancer cost for a month. With these, savings are also shown as money.
# prices: {currency: USD, cpu: 25, memory: 3.5, storage: 0.08, loadBalancer: 18}
