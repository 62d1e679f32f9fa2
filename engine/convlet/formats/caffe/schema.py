"""The part of Caffe's protocol buffers that inference needs, declared at run time.

The text of a prototxt goes by field names and a caffemodel by field numbers, and only the blobs
are taken from the caffemodel. So the graph's messages need no numbers, and the weights' no options.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

_ENUMS = {
    "Phase": "TRAIN TEST",
    "Pool": "MAX AVE STOCHASTIC",
    "Rounding": "CEIL FLOOR",
    "Operation": "PROD SUM MAX",
    "Region": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "LegacyType": """NONE ABSVAL ACCURACY ARGMAX BNLL CONCAT CONTRASTIVE_LOSS CONVOLUTION DATA
        DECONVOLUTION DROPOUT DUMMY_DATA EUCLIDEAN_LOSS ELTWISE EXP FLATTEN HDF5_DATA HDF5_OUTPUT
        HINGE_LOSS IM2COL IMAGE_DATA INFOGAIN_LOSS INNER_PRODUCT LRN MEMORY_DATA
        MULTINOMIAL_LOGISTIC_LOSS MVN POOLING POWER RELU SIGMOID SIGMOID_CROSS_ENTROPY_LOSS SILENCE
        SOFTMAX SOFTMAX_LOSS SPLIT SLICE TANH WINDOW_DATA THRESHOLD""",
}

# A field is name:type, then * if it repeats, =default and @number.
_WINDOW = "kernel_h:int32 kernel_w:int32 stride_h:int32 stride_w:int32 pad_h:int32 pad_w:int32"
_PARAMETERS = {
    "batch_norm": "use_global_stats:bool=true eps:float=1e-5",
    "bias": "axis:int32=1 num_axes:int32=1",
    "clip": "min:float max:float",
    "concat": "axis:int32=1 concat_dim:int32",
    "convolution": f"""num_output:int32 bias_term:bool=true group:int32=1 axis:int32=1
        kernel_size:int32* stride:int32* pad:int32* dilation:int32* {_WINDOW}""",
    "eltwise": "operation:Operation=SUM coeff:float*",
    "elu": "alpha:float=1",
    "exp": "base:float=-1 scale:float=1 shift:float",
    "flatten": "axis:int32=1 end_axis:int32=-1",
    "inner_product": "num_output:int32 bias_term:bool=true axis:int32=1 transpose:bool",
    "input": "shape:Shape*",
    "log": "base:float=-1 scale:float=1 shift:float",
    "lrn": "local_size:int32=5 alpha:float=1 beta:float=0.75 k:float=1 norm_region:Region",
    "permute": "order:int32*",
    "pooling": f"""pool:Pool global_pooling:bool round_mode:Rounding ceil_mode:bool=true
        kernel_size:int32* stride:int32* pad:int32* {_WINDOW}""",
    "power": "power:float=1 scale:float=1 shift:float",
    "relu": "negative_slope:float",
    "reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "scale": "axis:int32=1 num_axes:int32=1 bias_term:bool",
    "shuffle_channel": "group:int32=1",
    "slice": "axis:int32=1 slice_dim:int32 slice_point:int32*",
    "softmax": "axis:int32=1",
    "swish": "beta:float=1",
}
_LAYER = "name:string bottom:string* top:string* include:Rule* exclude:Rule* " + " ".join(
    f"{name}_param:{name}" for name in _PARAMETERS
)
_MESSAGES = {
    **_PARAMETERS,
    "Shape": "dim:int64*@1",
    "Rule": "phase:Phase=TEST",
    "Layer": f"type:string {_LAYER}",
    "LegacyLayer": f"type:LegacyType {_LAYER}",
    "Net": "input:string* input_dim:int64* input_shape:Shape* layer:Layer* layers:LegacyLayer*",
    # Packed floats have the wire format of bytes, and NumPy reads those far faster.
    "Blob": """num:int32@1 channels:int32@2 height:int32@3 width:int32@4 data:bytes*@5
        shape:Shape@7 double_data:bytes*@8""",
    "LayerBlobs": "name:bytes@1 blobs:Blob*@7",
    "LegacyBlobs": "name:bytes@4 blobs:Blob*@6",
    "Weights": "layers:LegacyBlobs*@2 layer:LayerBlobs*@100",
}


def _declare(message: descriptor_pb2.DescriptorProto, text: str) -> None:
    text, _, number = text.partition("@")
    text, _, default = text.partition("=")
    name, kind = text.removesuffix("*").split(":")
    field = message.field.add(name=name, number=int(number or len(message.field) + 1))
    field.label = _Field.LABEL_REPEATED if text.endswith("*") else _Field.LABEL_OPTIONAL
    if kind in _ENUMS:
        field.type, field.type_name = _Field.TYPE_ENUM, f".caffe.{kind}.Value"
    elif kind in _MESSAGES:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".caffe.{kind}"
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    if default:
        field.default_value = default


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, members in _ENUMS.items():  # each in a message, as members share its scope
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for number, member in enumerate(members.split()):
            enum.value.add(name=member, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split():
            _declare(message, field)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _classes()
Net, Weights = _CLASSES["caffe.Net"], _CLASSES["caffe.Weights"]


def enum_name(message: Any, field: str) -> str:
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    return str(enum.values_by_number[getattr(message, field)].name)
