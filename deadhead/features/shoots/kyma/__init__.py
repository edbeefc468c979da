"""Retires a shoot through Kyma, which keeps records of its own about the shoots that it has made.

Kyma has three ways to deprovision a cluster, which are called routes here: the Kyma broker, a Runtime resource on
Kyma's control plane, and the older Provisioner. Start with `router`, which chooses among them.

- `marks` reads the annotations and the label by which Kyma marks its shoots.
- `records` holds what is remembered of a deprovisioning.
- `other_shoots` checks that what Kyma would remove does not belong to another shoot.
- `broker`, `database`, `runtimes` and `provisioner` read from Kyma, with the help of `service` and `credentials`.
- `writes` has the calls that make the Kyma broker or the Provisioner delete a cluster. Only the guard may import it.
- `probes` lets `deadhead doctor` try the services.
"""
