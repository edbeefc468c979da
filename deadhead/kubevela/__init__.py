"""KubeVela: what an application has dispatched, and the tree of objects beneath it. It only reads."""
