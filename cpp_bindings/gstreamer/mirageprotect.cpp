// The GStreamer element `mirageprotect`. A frame that fails is never passed on.
#include <gst/video/gstvideofilter.h>

#include <mirage/mirage.hpp>

namespace {

struct State {
  mirage::Options options;
  std::optional<mirage::Protector> protector;
  std::optional<mirage::Stream> stream;
  int rotation = 0;  // from the stream's image-orientation tag
};

struct MirageProtect {
  GstVideoFilter parent;
  State* state;
};

struct MirageProtectClass {
  GstVideoFilterClass parent;
};

G_DEFINE_TYPE(MirageProtect, mirage_protect, GST_TYPE_VIDEO_FILTER)

enum Property : guint { kEngine = 1, kStrength, kKey, kMinFace, kEffort };

GType effort_type() {
  static const GEnumValue values[] = {
      {static_cast<gint>(mirage::Effort::realtime), "For live video", "realtime"},
      {static_cast<gint>(mirage::Effort::thorough), "Slower, for recordings", "thorough"},
      {0, nullptr, nullptr}};
  static const GType type = g_enum_register_static("MirageEffort", values);
  return type;
}

State& state_of(gpointer element) { return *static_cast<MirageProtect*>(element)->state; }

void set_property(GObject* element, guint id, const GValue* value, GParamSpec*) {
  mirage::Options& options = state_of(element).options;
  const char* text = G_VALUE_HOLDS_STRING(value) ? g_value_get_string(value) : nullptr;
  GST_OBJECT_LOCK(element);
  if (id == kEngine) options.engine = text ? text : "";
  if (id == kStrength) options.strength = g_value_get_double(value);
  if (id == kKey) options.key = text ? std::optional<std::string>(text) : std::nullopt;
  if (id == kMinFace) options.min_face = g_value_get_int(value);
  if (id == kEffort) options.effort = static_cast<mirage::Effort>(g_value_get_enum(value));
  GST_OBJECT_UNLOCK(element);
}

mirage::Options options_of(gpointer element) {
  GST_OBJECT_LOCK(element);
  const mirage::Options options = state_of(element).options;
  GST_OBJECT_UNLOCK(element);
  return options;
}

void get_property(GObject* element, guint id, GValue* value, GParamSpec*) {
  const mirage::Options options = options_of(element);
  if (id == kEngine) g_value_set_string(value, options.engine.c_str());
  if (id == kStrength) g_value_set_double(value, options.strength);
  if (id == kMinFace) g_value_set_int(value, options.min_face);
  if (id == kEffort) g_value_set_enum(value, static_cast<gint>(options.effort));
}

gboolean start(GstBaseTransform* element) {
  State& state = state_of(element);
  try {
    state.stream = state.protector.emplace(options_of(element)).stream();
    return TRUE;
  } catch (const std::exception& error) {
    GST_ELEMENT_ERROR(element, LIBRARY, INIT, ("%s", error.what()), (nullptr));
    return FALSE;
  }
}

gboolean stop(GstBaseTransform* element) {
  state_of(element).stream.reset();
  state_of(element).protector.reset();
  return TRUE;
}

// The tag is "rotate-N" or "flip-rotate-N". A mirrored face needs no other treatment.
int rotation_in(const gchar* orientation) {
  for (const int degrees : {90, 180, 270}) {
    if (g_str_has_suffix(orientation, ("-" + std::to_string(degrees)).c_str())) return degrees;
  }
  return 0;
}

// These events arrive on the streaming thread, in order with the frames.
gboolean read_event(GstBaseTransform* element, GstEvent* event) {
  if (GST_EVENT_TYPE(event) == GST_EVENT_STREAM_START) state_of(element).rotation = 0;
  if (GST_EVENT_TYPE(event) == GST_EVENT_TAG) {
    GstTagList* tags = nullptr;
    gst_event_parse_tag(event, &tags);
    const gchar* orientation = nullptr;
    if (gst_tag_list_peek_string_index(tags, GST_TAG_IMAGE_ORIENTATION, 0, &orientation)) {
      state_of(element).rotation = rotation_in(orientation);
    }
  }
  return GST_BASE_TRANSFORM_CLASS(mirage_protect_parent_class)->sink_event(element, event);
}

mirage::Format format_of(GstVideoFormat format) {
  switch (format) {
    case GST_VIDEO_FORMAT_NV12: return mirage::Format::nv12;
    case GST_VIDEO_FORMAT_I420: return mirage::Format::i420;
    case GST_VIDEO_FORMAT_BGR: return mirage::Format::bgr;
    case GST_VIDEO_FORMAT_RGB: return mirage::Format::rgb;
    case GST_VIDEO_FORMAT_BGRx:
    case GST_VIDEO_FORMAT_BGRA: return mirage::Format::bgrx;
    case GST_VIDEO_FORMAT_RGBx:
    case GST_VIDEO_FORMAT_RGBA: return mirage::Format::rgbx;
    default: throw mirage::Error("The frame's format is not supported. Add videoconvert.");
  }
}

void describe_fields(const GstVideoFrame* video, mirage::Frame& frame) {
  const GstVideoInterlaceMode mode = GST_VIDEO_INFO_INTERLACE_MODE(&video->info);
  if (mode == GST_VIDEO_INTERLACE_MODE_FIELDS) {
    throw mirage::Error("Fields that are stored apart are not supported. Add deinterlace.");
  }
  if (mode == GST_VIDEO_INTERLACE_MODE_ALTERNATE) {  // each buffer is one field
    frame.height = GST_VIDEO_INFO_FIELD_HEIGHT(&video->info);
    frame.pixel_aspect /= 2;
  } else if (GST_VIDEO_FRAME_IS_INTERLACED(video)) {
    frame.scan = GST_VIDEO_FRAME_IS_TFF(video) ? mirage::Scan::top_field_first
                                               : mirage::Scan::bottom_field_first;
  }
}

mirage::Frame borrow(GstVideoFrame* video, int rotation) {
  mirage::Frame frame{format_of(GST_VIDEO_FRAME_FORMAT(video)), GST_VIDEO_FRAME_WIDTH(video),
                      GST_VIDEO_FRAME_HEIGHT(video)};
  for (guint i = 0; i < GST_VIDEO_FRAME_N_PLANES(video); ++i) {
    frame.planes.at(i) = {static_cast<std::uint8_t*>(GST_VIDEO_FRAME_PLANE_DATA(video, i)),
                          GST_VIDEO_FRAME_PLANE_STRIDE(video, i)};
  }
  const GstVideoColorimetry& colour = video->info.colorimetry;
  frame.full_range = colour.range == GST_VIDEO_COLOR_RANGE_0_255;
  if (colour.matrix == GST_VIDEO_COLOR_MATRIX_BT601) frame.matrix = mirage::ColorMatrix::bt601;
  if (colour.matrix == GST_VIDEO_COLOR_MATRIX_BT2020) frame.matrix = mirage::ColorMatrix::bt2020;
  frame.rotation = rotation;
  if (video->info.par_n > 0) {  // 0 says that it is not known
    frame.pixel_aspect = static_cast<double>(video->info.par_n) / video->info.par_d;
  }
  describe_fields(video, frame);
  return frame;
}

GstFlowReturn protect_frame(GstVideoFilter* element, GstVideoFrame* video) {
  try {
    State& state = state_of(element);
    state.stream.value().protect(borrow(video, state.rotation));
    return GST_FLOW_OK;
  } catch (const std::exception& error) {
    GST_ELEMENT_ERROR(element, STREAM, FAILED, ("%s", error.what()), (nullptr));
    return GST_FLOW_ERROR;
  }
}

// GstVideoFilter answers a buffer that it cannot map with a warning, and passes it on untouched.
GstFlowReturn protect_buffer(GstBaseTransform* element, GstBuffer* buffer) {
  GstVideoFilter* filter = GST_VIDEO_FILTER(element);
  GstVideoFrame video;
  const auto access = static_cast<GstMapFlags>(GST_MAP_READWRITE | GST_VIDEO_FRAME_MAP_FLAG_NO_REF);
  if (!filter->negotiated || !gst_video_frame_map(&video, &filter->in_info, buffer, access)) {
    GST_ELEMENT_ERROR(element, STREAM, FORMAT,
                      ("A buffer is too small for its caps or is not in CPU memory."), (nullptr));
    return GST_FLOW_ERROR;
  }
  const GstFlowReturn result = protect_frame(filter, &video);
  gst_video_frame_unmap(&video);
  return result;
}

void finalize(GObject* element) {
  delete &state_of(element);
  G_OBJECT_CLASS(mirage_protect_parent_class)->finalize(element);
}

void install_properties(GObjectClass* object) {
  const mirage::Options defaults;
  const auto write = static_cast<GParamFlags>(G_PARAM_WRITABLE | GST_PARAM_MUTABLE_READY);
  const auto both = static_cast<GParamFlags>(write | G_PARAM_READABLE);
  g_object_class_install_property(
      object, kEngine,
      g_param_spec_string("engine", "Engine",
                          "cpu, cuda, tensorrt or a model folder; empty for the best present", "",
                          both));
  // The ranges are wide so that the SDK refuses a bad value; GLib would keep the default.
  g_object_class_install_property(
      object, kStrength,
      g_param_spec_double("strength", "Strength", "Size of the change, above 0", -G_MAXDOUBLE,
                          G_MAXDOUBLE, defaults.strength, both));
  g_object_class_install_property(
      object, kMinFace,
      g_param_spec_int("min-face", "Smallest face", "Smallest face to look for, in pixels",
                       G_MININT, G_MAXINT, defaults.min_face, both));
  g_object_class_install_property(
      object, kEffort,
      g_param_spec_enum("effort", "Effort", "How hard to search, and to refine each change",
                        effort_type(), static_cast<gint>(defaults.effort), both));
  // Write-only, so that verbose logs and graph dumps cannot show it.
  g_object_class_install_property(
      object, kKey,
      g_param_spec_string("key", "Key", "Selects the change; random unless set", nullptr, write));
}

void mirage_protect_class_init(MirageProtectClass* type) {
  GObjectClass* object = G_OBJECT_CLASS(type);
  object->set_property = set_property;
  object->get_property = get_property;
  object->finalize = finalize;
  install_properties(object);

  GstElementClass* element = GST_ELEMENT_CLASS(type);
  gst_element_class_set_static_metadata(element, "MIRAGE face protection", "Filter/Effect/Video",
                                        "Changes faces so that recognition models match them less",
                                        "mirage-sdk");
  GstCaps* caps =
      gst_caps_from_string(GST_VIDEO_CAPS_MAKE("{NV12, I420, BGRx, BGRA, RGBx, RGBA, BGR, RGB}"));
  gst_element_class_add_pad_template(
      element, gst_pad_template_new("sink", GST_PAD_SINK, GST_PAD_ALWAYS, caps));
  gst_element_class_add_pad_template(
      element, gst_pad_template_new("src", GST_PAD_SRC, GST_PAD_ALWAYS, caps));
  gst_caps_unref(caps);

  GST_BASE_TRANSFORM_CLASS(type)->start = start;
  GST_BASE_TRANSFORM_CLASS(type)->stop = stop;
  GST_BASE_TRANSFORM_CLASS(type)->sink_event = read_event;
  GST_BASE_TRANSFORM_CLASS(type)->transform_ip = protect_buffer;
  GST_VIDEO_FILTER_CLASS(type)->transform_frame_ip = protect_frame;  // selects in-place mode
}

void mirage_protect_init(MirageProtect* element) { element->state = new State; }

gboolean register_element(GstPlugin* plugin) {
  return gst_element_register(plugin, "mirageprotect", GST_RANK_NONE, mirage_protect_get_type());
}

}  // namespace

#define PACKAGE "mirage-sdk"
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, mirage, "MIRAGE face protection",
                  register_element, MIRAGE_VERSION, GST_LICENSE_UNKNOWN, PACKAGE, PACKAGE)
