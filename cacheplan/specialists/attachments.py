"""Images and PDFs in a user's message, in a form that any API can be sent."""

import base64
import io
from typing import NamedTuple

from cacheplan.providers.plain import Json, dig

_IMAGES = ("image", "image_url", "input_image")
_PDF_URL = "data:application/pdf;base64,"


class Attachment(NamedTuple):
    is_image: bool
    url: str
    """A link, which only the provider ever fetches, or a data URL. Empty for what cannot be passed on."""

    def pdf_text(self) -> str:
        """Empty for an image, a link, a scan or a damaged file."""
        if not self.url.startswith(_PDF_URL):
            return ""
        from pypdf import PdfReader

        try:
            pages = PdfReader(io.BytesIO(base64.b64decode(self.url.removeprefix(_PDF_URL)))).pages
            return "\n".join(page.extract_text() for page in pages).strip()
        except Exception:
            return ""

    def part(self, api: str) -> Json | None:
        """None where the API has no way to take it."""
        if not self.url:
            return None
        inline = self.url.startswith("data:")
        if api == "anthropic":
            header, _, data = self.url.removeprefix("data:").partition(",")
            encoded = {"type": "base64", "media_type": header.partition(";")[0], "data": data}
            source = encoded if inline else {"type": "url", "url": self.url}
            return {"type": "image" if self.is_image else "document", "source": source}
        file = {"filename": "attachment.pdf", "file_data": self.url} if inline else {"file_url": self.url}
        if api == "openai-responses":
            image = {"type": "input_image", "image_url": self.url, "detail": "auto"}
            return image if self.is_image else {"type": "input_file", **file}
        if self.is_image:
            return {"type": "image_url", "image_url": {"url": self.url}}
        return {"type": "file", "file": file} if inline else None


def read_part(part: Json) -> str | Attachment:
    """A part of a user's message in any API. Audio and uploaded files become attachments without a URL."""
    source = part.get("source")
    if isinstance(part.get("text"), str):
        return str(part["text"])
    if dig(source, "type") == "text":
        return str(dig(source, "data"))
    if dig(source, "type") == "base64":
        url = f"data:{dig(source, 'media_type')};base64,{dig(source, 'data')}"
    else:
        places = (("source", "url"), ("image_url", "url"), ("image_url",), ("file_url",), ("file", "file_data"))
        url = next((found for place in (*places, ("file_data",)) if isinstance(found := dig(part, *place), str)), "")
    if url.startswith("JVBER"):  # "%PDF" in base64, which OpenAI also takes without a data URL around it
        url = _PDF_URL + url
    is_image = part["type"] in _IMAGES
    return Attachment(is_image, url if is_image or url.startswith((_PDF_URL, "https://", "http://")) else "")
