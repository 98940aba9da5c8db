package onnx

// These structs are the part of ONNX's schema that a runtime needs. Messages that nest or abound
// are spans, decoded on demand: the protobuf library has no limit on depth or count.

// span is a length-delimited field that aliases the file's bytes.
type span []byte

func (s *span) Unmarshal(data []byte) error { *s = data[:len(data):len(data)]; return nil }
func (s *span) Marshal() ([]byte, error)    { return *s, nil }
func (s *span) Size() int                   { return len(*s) }

type modelProto struct {
	IRVersion *int64        `protobuf:"varint,1,opt,name=ir_version"`
	Graph     *span         `protobuf:"bytes,7,opt,name=graph,customtype=span"`
	Opsets    []*opsetProto `protobuf:"bytes,8,rep,name=opset_import"`
	Functions []span        `protobuf:"bytes,25,rep,name=functions,customtype=span"`
}

type opsetProto struct {
	Domain  string `protobuf:"bytes,1,opt,name=domain"`
	Version int64  `protobuf:"varint,2,opt,name=version"`
}

type graphProto struct {
	Nodes              []span `protobuf:"bytes,1,rep,name=node,customtype=span"`
	Name               string `protobuf:"bytes,2,opt,name=name"`
	Initializers       []span `protobuf:"bytes,5,rep,name=initializer,customtype=span"`
	Inputs             []span `protobuf:"bytes,11,rep,name=input,customtype=span"`
	Outputs            []span `protobuf:"bytes,12,rep,name=output,customtype=span"`
	SparseInitializers []span `protobuf:"bytes,15,rep,name=sparse_initializer,customtype=span"`
}

type functionProto struct {
	Name     string        `protobuf:"bytes,1,opt,name=name"`
	Inputs   []string      `protobuf:"bytes,4,rep,name=input"`
	Outputs  []string      `protobuf:"bytes,5,rep,name=output"`
	Nodes    []span        `protobuf:"bytes,7,rep,name=node,customtype=span"`
	Opsets   []*opsetProto `protobuf:"bytes,9,rep,name=opset_import"`
	Domain   string        `protobuf:"bytes,10,opt,name=domain"`
	Defaults []span        `protobuf:"bytes,11,rep,name=attribute_proto,customtype=span"`
	Overload *string       `protobuf:"bytes,13,opt,name=overload"`
}

type nodeProto struct {
	Inputs     []string `protobuf:"bytes,1,rep,name=input"`
	Outputs    []string `protobuf:"bytes,2,rep,name=output"`
	Name       string   `protobuf:"bytes,3,opt,name=name"`
	OpType     string   `protobuf:"bytes,4,opt,name=op_type"`
	Attributes []span   `protobuf:"bytes,5,rep,name=attribute,customtype=span"`
	Domain     string   `protobuf:"bytes,7,opt,name=domain"`
	Overload   *string  `protobuf:"bytes,8,opt,name=overload"`
}

type attributeProto struct {
	Name      string    `protobuf:"bytes,1,opt,name=name"`
	Float     *float32  `protobuf:"fixed32,2,opt,name=f"`
	Int       *int64    `protobuf:"varint,3,opt,name=i"`
	Text      *string   `protobuf:"bytes,4,opt,name=s"`
	Tensor    *span     `protobuf:"bytes,5,opt,name=t,customtype=span"`
	Graph     *span     `protobuf:"bytes,6,opt,name=g,customtype=span"`
	Floats    []float32 `protobuf:"fixed32,7,rep,name=floats"`
	Ints      []int64   `protobuf:"varint,8,rep,name=ints"`
	Texts     []string  `protobuf:"bytes,9,rep,name=strings"`
	Kind      int32     `protobuf:"varint,20,opt,name=type"`
	Reference *string   `protobuf:"bytes,21,opt,name=ref_attr_name"`
}

// The values of attributeProto.Kind.
const (
	kindFloat = 1 + iota
	kindInt
	kindText
	kindTensor
	kindGraph
	kindFloats
	kindInts
	kindTexts
)

type tensorProto struct {
	Dims     []int64       `protobuf:"varint,1,rep,name=dims"`
	Type     int32         `protobuf:"varint,2,opt,name=data_type"`
	Floats   []float32     `protobuf:"fixed32,4,rep,packed,name=float_data"`
	Int32s   []int32       `protobuf:"varint,5,rep,packed,name=int32_data"`
	Int64s   []int64       `protobuf:"varint,7,rep,packed,name=int64_data"`
	Name     string        `protobuf:"bytes,8,opt,name=name"`
	Raw      *span         `protobuf:"bytes,9,opt,name=raw_data,customtype=span"`
	Doubles  []float64     `protobuf:"fixed64,10,rep,packed,name=double_data"`
	Uint64s  []uint64      `protobuf:"varint,11,rep,packed,name=uint64_data"`
	External []*entryProto `protobuf:"bytes,13,rep,name=external_data"`
	Location *int32        `protobuf:"varint,14,opt,name=data_location"`
}

const locationExternal = 1

type entryProto struct {
	Key   string `protobuf:"bytes,1,opt,name=key"`
	Value string `protobuf:"bytes,2,opt,name=value"`
}

type valueInfoProto struct {
	Name string     `protobuf:"bytes,1,opt,name=name"`
	Type *typeProto `protobuf:"bytes,2,opt,name=type"`
}

type typeProto struct {
	Tensor   *tensorTypeProto `protobuf:"bytes,1,opt,name=tensor_type"`
	Sequence *span            `protobuf:"bytes,4,opt,name=sequence_type,customtype=span"`
	Map      *span            `protobuf:"bytes,5,opt,name=map_type,customtype=span"`
	Sparse   *span            `protobuf:"bytes,8,opt,name=sparse_tensor_type,customtype=span"`
	Optional *span            `protobuf:"bytes,9,opt,name=optional_type,customtype=span"`
}

type tensorTypeProto struct {
	Type  int32 `protobuf:"varint,1,opt,name=elem_type"`
	Shape *span `protobuf:"bytes,2,opt,name=shape,customtype=span"`
}

type shapeProto struct {
	Dims []*dimProto `protobuf:"bytes,1,rep,name=dim"`
}

type dimProto struct {
	Value *int64  `protobuf:"varint,1,opt,name=dim_value"`
	Param *string `protobuf:"bytes,2,opt,name=dim_param"`
}

// The methods below make a struct a proto.Message.

func (m *modelProto) Reset()       { *m = modelProto{} }
func (*modelProto) String() string { return "model" }
func (*modelProto) ProtoMessage()  {}

func (m *graphProto) Reset()       { *m = graphProto{} }
func (*graphProto) String() string { return "graph" }
func (*graphProto) ProtoMessage()  {}

func (m *functionProto) Reset()       { *m = functionProto{} }
func (*functionProto) String() string { return "function" }
func (*functionProto) ProtoMessage()  {}

func (m *nodeProto) Reset()       { *m = nodeProto{} }
func (*nodeProto) String() string { return "node" }
func (*nodeProto) ProtoMessage()  {}

func (m *attributeProto) Reset()       { *m = attributeProto{} }
func (*attributeProto) String() string { return "attribute" }
func (*attributeProto) ProtoMessage()  {}

func (m *tensorProto) Reset()       { *m = tensorProto{} }
func (*tensorProto) String() string { return "tensor" }
func (*tensorProto) ProtoMessage()  {}

func (m *valueInfoProto) Reset()       { *m = valueInfoProto{} }
func (*valueInfoProto) String() string { return "valueInfo" }
func (*valueInfoProto) ProtoMessage()  {}

func (m *shapeProto) Reset()       { *m = shapeProto{} }
func (*shapeProto) String() string { return "shape" }
func (*shapeProto) ProtoMessage()  {}
