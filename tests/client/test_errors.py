import pytest

from rollcast_client import errors


class ServerOnlyError(errors.RollcastError):
    """Like the server's own classes, it inherits the status of an internal error."""


@pytest.mark.parametrize(
    "kind",
    [
        errors.RollcastError,
        errors.ConflictError,
        errors.ForbiddenError,
        errors.InvalidInputError,
        errors.LimitError,
        errors.MissingPackageError,
        errors.NotFoundError,
        errors.OverloadedError,
        errors.TooLargeError,
        errors.UnauthenticatedError,
        errors.UnavailableError,
    ],
)
def test_a_grpc_status_gives_its_class_whatever_subclasses_exist(kind):
    assert type(errors.from_grpc(kind.grpc_code, "why", kind.grpc_reason)) is kind


def test_a_reason_from_a_newer_server_gives_the_class_of_its_status():
    assert type(errors.from_grpc("RESOURCE_EXHAUSTED", "why", "NEW")) is errors.LimitError


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (401, errors.UnauthenticatedError),
        (403, errors.ForbiddenError),
        (404, errors.NotFoundError),
        (409, errors.ConflictError),
        (413, errors.TooLargeError),
        (422, errors.InvalidInputError),
        (429, errors.OverloadedError),
        (500, errors.RollcastError),
        (502, errors.UnavailableError),
        (503, errors.UnavailableError),
        (504, errors.UnavailableError),
    ],
)
def test_an_http_status_gives_its_class_whatever_subclasses_exist(status, kind):
    error = errors.from_http(status, "why", "seed")
    assert (type(error), str(error), error.field) == (kind, "why", "seed")
