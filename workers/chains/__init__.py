"""The registry of chains: one module or folder for each feature, under the feature's name."""

from workers.chains import expiry, kubevela, owners, pods, restore, seeds, shoots, snow, tanka

CHAINS = (
    shoots.RETIRE,
    seeds.CARE,
    pods.COLLECT,
    kubevela.TREE,
    tanka.APPLY,
    tanka.PRUNE,
    snow.APPLY,
    snow.DELETE,
    expiry.EXPIRE,
    restore.RESTORE,
    owners.POSTPONE,
    owners.EXPLAIN,
    owners.WRITE_REJECTION,
)
