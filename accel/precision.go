package accel

// Precision is the narrowest arithmetic that an Engine may use.
type Precision string

// The precisions. Native, the default, never computes below float32.
const (
	Native Precision = "native"
	TF32   Precision = "tf32"
	FP16   Precision = "fp16"
	BF16   Precision = "bf16"
	Int8   Precision = "int8"
)
