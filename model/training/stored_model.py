"""The base class of every pydantic model that is stored in a checkpoint."""

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """A model whose stored keys are independent of its attribute names.

    `Field(alias=...)` declares a field's stored key, which for a setting is also its `--set` name. Serialization always
    writes the alias. Python code constructs the model by attribute name; files and `--set` accept only the alias.
    """

    model_config = ConfigDict(validate_by_name=True, validate_by_alias=True, serialize_by_alias=True)
