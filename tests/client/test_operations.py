"""The table of operations, and the methods that are generated from it."""

import inspect
from unittest.mock import create_autospec

import pytest

from abduce import AsyncClient, Client
from abduce.client.operations import OPERATIONS


@pytest.mark.parametrize("name", OPERATIONS)
def test_method_parameters_and_defaults_match_request_model(name):
    operation = OPERATIONS[name]
    _, *parameters = inspect.signature(getattr(Client, name)).parameters.values()
    required = {parameter.name: "value" for parameter in parameters if parameter.default is parameter.empty}
    fields = operation.build_fields(**required)
    model_fields = operation.request_type.model_fields

    assert len(parameters) == len(model_fields)
    assert operation.build_fields(**{parameter.name: "value" for parameter in parameters}).keys() == model_fields.keys()
    for field_name, value in fields.items():
        assert value in ("value", model_fields[field_name].default), field_name


@pytest.mark.parametrize("client_class", [Client, AsyncClient])
def test_generated_methods_support_introspection(client_class):
    for name, operation in OPERATIONS.items():
        method = getattr(client_class, name)
        assert method.__name__ == name and method.__doc__
        assert inspect.signature(method).return_annotation is operation.reply_type
        assert inspect.iscoroutinefunction(method) == (client_class is AsyncClient)


def test_autospec_mock_checks_method_arguments():
    client = create_autospec(Client, instance=True)
    client.entities("eston", limit=1)
    with pytest.raises(TypeError):
        client.entities("eston", 1)
