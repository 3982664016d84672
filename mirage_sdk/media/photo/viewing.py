"""What a viewer needs beyond pixels and profile: colour tags, and a 360° photo's projection."""

import io
import re
import struct
import zlib
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from PIL import PngImagePlugin

_PANORAMA = "http://ns.google.com/photos/1.0/panorama/"
# Its other fields give dates and software.
_PANORAMA_FIELD = re.compile(
    r"ProjectionType|UsePanoramaViewer|InitialHorizontalFOVDegrees|InitialCameraDolly"
    r"|(Pose|InitialView)(Heading|Pitch|Roll)Degrees|FullPano(Width|Height)Pixels"
    r"|CroppedArea(ImageWidth|ImageHeight|Left|Top)Pixels"
)
_PANORAMA_VALUE = re.compile(r"(?i)[-+.\de]{1,24}|true|false|equirectangular|cylindrical")
_PNG_SIGNATURE_SIZE, _PNG_HEADER_END = 8, 33
_COLOUR_CHUNK_SIZES = {b"cHRM": 32, b"cICP": 4, b"cLLI": 8, b"gAMA": 4, b"mDCV": 24, b"sRGB": 1}
_INCHES_A_METRE = 1 / 0.0254


class ColourTags(NamedTuple):
    """Numbered as in ITU-T H.273, as HEIC, AVIF and PNG all do."""

    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        """Whether the transfer is PQ or HLG."""
        return self.transfer in (16, 18)

    @property
    def is_wide(self) -> bool:
        """Whether the primaries are BT.2020's or P3's."""
        return self.primaries in (9, 11, 12)


def projection_of(xmp: bytes | str) -> bytes | None:
    """New XMP that holds the photo's projection and nothing else, if it has one."""
    try:
        root = ElementTree.fromstring((xmp.encode() if isinstance(xmp, str) else xmp).strip(b"\0"))
    except ElementTree.ParseError:
        return None  # no viewer could read it either
    fields = {}
    for element in root.iter():
        for tag, value in (*element.attrib.items(), (element.tag, (element.text or "").strip())):
            name = tag.removeprefix(f"{{{_PANORAMA}}}")
            if name != tag and _PANORAMA_FIELD.fullmatch(name) and _PANORAMA_VALUE.fullmatch(value):
                fields[name] = value
    if not fields:
        return None
    attributes = " ".join(f'GPano:{name}="{value}"' for name, value in fields.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:GPano="{_PANORAMA}" {attributes}/>'
        "</rdf:RDF></x:xmpmeta>"
    ).encode()


def colour_chunks_of(png: Path) -> dict[bytes, bytes]:
    """The chunks that say what a PNG's numbers mean. Pillow reads only some, and writes none."""
    chunks = {}
    with png.open("rb") as file:
        file.seek(_PNG_SIGNATURE_SIZE)
        stream = PngImagePlugin.ChunkStream(file)
        while (header := stream.read())[0] != b"IDAT":
            name, start, size = header
            if _COLOUR_CHUNK_SIZES.get(name) == size:
                chunks[name] = file.read(size)
            file.seek(start + size + 4)  # past its checksum
    return chunks


def png_chunks_for(
    profile: bytes | None, dpi: tuple[float, float] | None, xmp: bytes | None
) -> dict[bytes, bytes]:
    """The chunks that hold these."""
    chunks = {}
    if profile:
        chunks[b"iCCP"] = b"ICC Profile\0\0" + zlib.compress(profile)
    if dpi:
        chunks[b"pHYs"] = struct.pack(">2IB", *(round(each * _INCHES_A_METRE) for each in dpi), 1)
    if xmp:
        chunks[b"iTXt"] = b"XML:com.adobe.xmp\0\0\0\0\0" + xmp
    return chunks


def with_chunks(png: bytes, chunks: dict[bytes, bytes]) -> bytes:
    """An encoded PNG with more chunks after its header."""
    added = io.BytesIO()
    for name, data in chunks.items():
        PngImagePlugin.putchunk(added, name, data)
    return png[:_PNG_HEADER_END] + added.getvalue() + png[_PNG_HEADER_END:]


def with_colour_tags(avif: bytes, tags: ColourTags) -> bytes:
    """An AVIF of our own, with its tags set. Neither encoder has an option for it."""
    return re.sub(rb"(?s)(?<=colrnclx).{4}", lambda _: struct.pack(">2H", *tags), avif)


def colour_tags_of_avif(avif: Path) -> ColourTags | None:
    """The tags in the header, which override those of the encoded picture."""
    found = re.search(rb"(?s)colrnclx(.{4})", avif.read_bytes())
    return ColourTags(*struct.unpack(">2H", found[1])) if found else None
