"""The formats that users write and read: the policy, events and results.

| Module | Holds |
|---|---|
| `policy/` | The policy file, with a module for each section. Start at `Policy` in its `__init__.py` |
| `events` | The event by which a producer asks for work |
| `actions` | The registry of the actions that an event can ask for |
| `results` | Verdicts, results and notices |
| `fields` | The base model and the field types that all of these share, and `validate`, which words their errors |
| `json_schemas` | The JSON Schemas that `deadhead schema` prints |

The docstrings of the models that users write, and those of their fields, become descriptions in the JSON Schemas. So
they are written for users.
"""
