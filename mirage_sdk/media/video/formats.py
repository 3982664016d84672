"""The video formats that are read, and what each format that is written can hold."""

from typing import NamedTuple

from mirage_sdk.errors import InputError

# FFmpeg's demuxers. No playlists or scripts: a file must not be able to make us open other files.
DEMUXERS = (
    "asf,av1,avi,cine,dhav,dnxhd,dv,flv,gif,gxf,h263,h264,hevc,hxvs,ifv,iv8,ivf,live_flv,lmlm4,"
    "luodat,lvf,lxf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mpjpeg,mxf,mxg,nc,nut,nuv,obu,ogg,"
    "pva,rm,sdr2,ser,ty,vc1,vvc,wtv,yuv4mpegpipe"
)
MOTION_JPEG_SUFFIXES = frozenset({".mjpeg", ".mjpg"})
# Recorders' formats that are read but not written.
READ_ONLY_SUFFIXES = MOTION_JPEG_SUFFIXES | {
    *(".264", ".265", ".avc", ".h263", ".h264", ".h265", ".hevc", ".m1v", ".m2v", ".mpv", ".obu"),
    *(".cine", ".dav", ".dif", ".dv", ".dvr-ms", ".gxf", ".ifv", ".insv", ".ivf", ".lrf", ".lrv"),
    *(".mod", ".mxf", ".mxg", ".nut", ".nuv", ".ogv", ".rm", ".rmvb", ".vob", ".vro", ".wtv"),
    ".y4m",
}


class Container(NamedTuple):
    """A format to write."""

    muxer: str
    # FFmpeg will store more than these, but players then find no sound.
    playable_sound: tuple[str, ...]
    sound_encoder: str = "aac"
    reorders: bool = True  # whether it stores the times of B-frames
    stores_durations: bool = False  # of frames; otherwise each lasts until the next


_PCM = ("pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_u8")
_COMMON = ("aac", "ac3", "eac3", "mp3")
_BIG_ENDIAN_PCM = ("pcm_s16be", "pcm_s24be", "pcm_s32be")
MP4 = Container("mp4", (*_COMMON, "alac", "flac", "opus"), stores_durations=True)
MOV = Container("mov", (*_COMMON, *_PCM, *_BIG_ENDIAN_PCM, "alac"), stores_durations=True)
MATROSKA = Container(
    "matroska",
    (*_COMMON, *_PCM, *_BIG_ENDIAN_PCM, "alac", "dts", "flac", "mp2", "opus", "truehd", "vorbis"),
    stores_durations=True,
)
WEBM = Container("webm", ("opus", "vorbis"), "libopus", stores_durations=True)
MPEG_TS = Container("mpegts", (*_COMMON, "aac_latm", "dts", "mp2", "opus", "truehd"))
FLV = Container("flv", ("aac", "mp3"))
AVI = Container("avi", (*_PCM, "ac3", "mp2", "mp3"), "libmp3lame", reorders=False)
_ASF = Container("asf", ("mp3", "wmapro", "wmav1", "wmav2"), "wmav2", reorders=False)
_3GP = Container("3gp", ("aac", "amr_nb", "amr_wb"), stores_durations=True)

CONTAINERS = {
    **dict.fromkeys((".mp4", ".m4v", ".f4v"), MP4),
    **dict.fromkeys((".mov", ".qt"), MOV),
    **dict.fromkeys((".ts", ".mts", ".m2ts", ".m2t", ".tod", ".trp"), MPEG_TS),
    **dict.fromkeys((".mpg", ".mpeg"), Container("mpeg", ("ac3", "mp2", "mp3"), "mp2", False)),
    **dict.fromkeys((".wmv", ".asf"), _ASF),
    **dict.fromkeys((".3gp", ".3g2"), _3GP),
    **dict.fromkeys((".avi", ".divx"), AVI),
    ".flv": FLV,
    ".mkv": MATROSKA,
    ".webm": WEBM,
}
_OF_SCHEME = {
    **dict.fromkeys(("rtsp", "rtsps"), Container("rtsp", ("aac", "opus", "pcm_alaw", "pcm_mulaw"))),
    **dict.fromkeys(("rtmp", "rtmps"), FLV),
    "rtp": MPEG_TS._replace(muxer="rtp_mpegts"),
}


def container_for_suffix(suffix: str) -> Container:
    """The container that a file's name asks for."""
    if (container := CONTAINERS.get(suffix.lower() or ".mkv")) is None:
        raise InputError(f"it is a video, so the output needs one of {' '.join(CONTAINERS)}")
    return container


def container_for_url(url: str) -> Container:
    """The container that a stream's protocol carries."""
    return _OF_SCHEME.get(url.partition(":")[0], MPEG_TS)
