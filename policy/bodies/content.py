"""What a body says: as a value for expressions, and in a canonical form for the fingerprint."""

from typing import Any, Literal

from msgspec import Struct

from policy.bodies import encodings, forms, jsontext
from policy.messages import Body, Headers
from policy.problems import Code, Problem

MAX_PARSED_BYTES = 4 * 1024 * 1024


def _too_large() -> Problem:
    return Problem(
        Code.TOO_LARGE,
        f"The contract reads the body, which is over {MAX_PARSED_BYTES >> 20} MiB.",
    )


class Content(Struct):
    """A parsed body. `data` is a JSON value, form pairs, multipart parts or decoded bytes."""

    kind: Literal["json", "form", "multipart", "bytes"]
    data: Any

    def value(self) -> Any:
        """The body as expressions see it. An uploaded file stands for its name."""
        if self.kind == "json":
            return self.data
        if self.kind == "form":
            return forms.nest(self.data)
        if self.kind == "multipart":
            return forms.nest((part.name, _part_text(part)) for part in self.data)
        return self.data.decode(errors="surrogateescape") or None

    def canonical(self) -> bytes:
        """Bytes that are equal for two bodies of one kind only if they say the same."""
        if self.kind == "json":
            return jsontext.dumps(self.data, sort=True)
        if self.kind == "form":
            return canonical_pairs(self.data)
        if self.kind == "multipart":
            return canonical_pairs(
                [(p.name, p.filename, p.content_type, p.digest.hexdigest()) for p in self.data]
            )
        return bytes(self.data)


def _part_text(part: forms.Part) -> str:
    if part.filename is not None:
        return part.filename
    if part.text is None:
        raise _too_large()
    return part.text.decode(errors="surrogateescape")


def canonical_pairs(pairs: list[Any]) -> bytes:
    """Fields sorted by name. Order within a list, `a=..&a=..` or `a[][x]=..`, still counts."""
    return jsontext.dumps(sorted(pairs, key=lambda pair: pair[0].partition("[]")[0]))


def read_content(body: Body, headers: Headers) -> Content:
    """Parse a body, or raise the Problem that says why it cannot be."""
    content_type = headers.get("content-type", "")
    media_type = content_type.partition(";")[0].strip().lower()
    is_multipart = media_type.startswith("multipart/")
    encoding = ",".join(headers.getall("content-encoding", ()))
    if is_multipart and not encoding:
        return Content("multipart", forms.read_parts(body.chunks(), content_type, MAX_PARSED_BYTES))
    if body.size > MAX_PARSED_BYTES:
        raise _too_large()
    data = b"".join(body.chunks()) if body.file else body.data
    if encoding:
        data = encodings.decode(data, encoding, MAX_PARSED_BYTES)
    if is_multipart:
        return Content("multipart", forms.read_parts([data], content_type, MAX_PARSED_BYTES))
    if not data:
        return Content("bytes", data)

    # `curl -d` and `fetch` label JSON as a form or as text, and many tools read it all the same.
    says_json = media_type.endswith(("/json", "+json"))
    if says_json or data.lstrip(b" \t\r\n\xef\xbb\xbf").startswith((b"{", b"[")):
        try:
            value = jsontext.loads(data)
            jsontext.check_charset(content_type)
            return Content("json", value)
        except jsontext.JsonError as error:
            if says_json or not isinstance(error, jsontext.NotJson):
                raise Problem(Code.INVALID_REQUEST, f"The body {error}.") from None
    if media_type == "application/x-www-form-urlencoded":
        return Content("form", forms.read_pairs(data.decode(errors="surrogateescape")))
    return Content("bytes", data)
