"""boto3's failures as messages with a next step."""

import contextlib
from collections.abc import Iterator

from botocore import exceptions

from cloudtrain.errors import CloudtrainError, UnreachableError

_BAD_CREDENTIALS = {
    "AuthFailure",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
}
DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403")
_SIGN_IN = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile in AWS_PROFILE "
    "(`aws configure` or `aws sso login` makes one), then try again."
)


def code_of(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def message_of(error: exceptions.ClientError) -> str:
    said = error.response.get("Error", {}).get("Message") or code_of(error)
    return said.partition(" Encoded authorization")[0].rstrip(".")


@contextlib.contextmanager
def tolerating(*codes: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        if code_of(error) not in codes:
            raise


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        code, said = code_of(error), message_of(error)
        if code in _BAD_CREDENTIALS:
            text = f"AWS did not accept your credentials ({said}). {_SIGN_IN}"
        elif code in DENIED:
            text = (
                f"Your AWS credentials may not call {error.operation_name} ({said}). "
                "Attach the policy in docs/iam-policy.json to them, then try again."
            )
        else:
            refused = f"AWS refused {error.operation_name}: {said} ({code})"
            text = f"{refused}. Correct that, then try again."
        raise CloudtrainError(text) from error
    except exceptions.NoCredentialsError as error:
        raise CloudtrainError(f"No AWS credentials were found. {_SIGN_IN}") from error
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    ) as error:
        raise UnreachableError(
            f"Can't reach AWS ({error}). Check your network, then try again."
        ) from error
    except exceptions.BotoCoreError as error:
        raise CloudtrainError(f"Your AWS set-up can't be used: {error}. {_SIGN_IN}") from error
