"""A real control plane and Redis on loopback, with stand-ins for the systems that cannot run there.

The demo, the tests and the benchmarks use the sandbox. Nothing that runs in production imports it.

- `control_plane.py` runs etcd, kube-apiserver and the controller manager, and `redis_server.py` runs Redis.
- `admin.py` creates and changes objects, as their owners would. Start reading with these three.
- `accounts.py` makes a service account that has only the roles which a policy needs.
- `web.py` is a small HTTP server, on which the stand-ins and the tests' proxies are built.
- `garden.py` and `seeds.py` stand in for Gardener, `kyma.py` for Kyma, and `kubevela.py` for KubeVela. `snow.py` and
  `snow_device.py` stand in for EKS Anywhere and its devices.

A function named `install_...` defines a system's kinds. One named `plant_...` creates an object for Deadhead to find.
"""
