package cuda

// The constants of NVIDIA's headers. Each comment gives the header's name for the value,
// and a test compares them wherever the headers are installed.

// From cuda.h.
const (
	errorOutOfMemory      = 2  // CUDA_ERROR_OUT_OF_MEMORY
	attrProcessors        = 16 // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
	attrMajor             = 75 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
	attrMinor             = 76 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
	attrSharedMemory      = 97 // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
	functionStaticShared  = 1  // CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
	functionDynamicShared = 8  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
	streamNonBlocking     = 1  // CU_STREAM_NON_BLOCKING
	eventWithoutTiming    = 2  // CU_EVENT_DISABLE_TIMING
	captureRelaxed        = 2  // CU_STREAM_CAPTURE_MODE_RELAXED
	setDependencies       = 1  // CU_STREAM_SET_CAPTURE_DEPENDENCIES
)

// From cublasLt.h, cublas_api.h and library_types.h.
const (
	ltFloat32         = 0  // CUDA_R_32F
	ltFloat16         = 2  // CUDA_R_16F
	ltBFloat16        = 14 // CUDA_R_16BF
	ltComputeFloat32  = 68 // CUBLAS_COMPUTE_32F
	ltComputeTF32     = 77 // CUBLAS_COMPUTE_32F_FAST_TF32
	ltInvalidValue    = 7  // CUBLAS_STATUS_INVALID_VALUE
	ltNotSupported    = 15 // CUBLAS_STATUS_NOT_SUPPORTED
	ltTransposed      = 1  // CUBLAS_OP_T
	ltBatchCount      = 5  // CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
	ltBatchStep       = 6  // CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
	ltTransposeA      = 3  // CUBLASLT_MATMUL_DESC_TRANSA
	ltTransposeB      = 4  // CUBLASLT_MATMUL_DESC_TRANSB
	ltEpilogue        = 7  // CUBLASLT_MATMUL_DESC_EPILOGUE
	ltBiasPointer     = 8  // CUBLASLT_MATMUL_DESC_BIAS_POINTER
	ltEpilogueNone    = 1  // CUBLASLT_EPILOGUE_DEFAULT
	ltEpilogueRelu    = 2  // CUBLASLT_EPILOGUE_RELU
	ltEpilogueBias    = 4  // CUBLASLT_EPILOGUE_BIAS
	ltMaxWorkspace    = 1  // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
	ltReductions      = 3  // CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
	ltAlignmentA      = 5  // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
	ltAlignmentB      = 6  // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES
	ltAlignmentC      = 7  // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES
	ltAlignmentD      = 8  // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES
	ltReduceInFloat32 = 2  // CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
)

// From cudnn_graph.h: statuses and values.
const (
	dnnNotSupported     = 3000 // CUDNN_STATUS_NOT_SUPPORTED
	dnnFloat32          = 0    // CUDNN_DATA_FLOAT
	dnnFloat16          = 2    // CUDNN_DATA_HALF
	dnnBFloat16         = 9    // CUDNN_DATA_BFLOAT16
	dnnCorrelation      = 1    // CUDNN_CROSS_CORRELATION
	dnnAdd              = 0    // CUDNN_POINTWISE_ADD
	dnnRelu             = 100  // CUDNN_POINTWISE_RELU_FWD
	dnnPropagateNaN     = 1    // CUDNN_PROPAGATE_NAN
	dnnQuickHeuristics  = 3    // CUDNN_HEUR_MODE_A
	dnnFallbackEngines  = 2    // CUDNN_HEUR_MODE_FALLBACK
	noteTensorCore      = 0    // CUDNN_NUMERICAL_NOTE_TENSOR_CORE
	noteNarrowsInputs   = 1    // CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS
	noteNarrowSums      = 2    // CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION
	noteFFT             = 3    // CUDNN_NUMERICAL_NOTE_FFT
	noteNotRepeatable   = 4    // CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
	noteWinograd        = 5    // CUDNN_NUMERICAL_NOTE_WINOGRAD
	noteCompilesAtStart = 0    // CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION
)

// From cudnn_graph.h: the types of attributes.
//
//nolint:misspell // as the header spells them
const (
	typeHandle          = 0  // CUDNN_TYPE_HANDLE
	typeData            = 1  // CUDNN_TYPE_DATA_TYPE
	typeBool            = 2  // CUDNN_TYPE_BOOLEAN
	typeInt64           = 3  // CUDNN_TYPE_INT64
	typeFloat           = 4  // CUDNN_TYPE_FLOAT
	typePointer         = 6  // CUDNN_TYPE_VOID_PTR
	typeConvolutionMode = 7  // CUDNN_TYPE_CONVOLUTION_MODE
	typeHeuristicsMode  = 8  // CUDNN_TYPE_HEUR_MODE
	typeNaNMode         = 10 // CUDNN_TYPE_NAN_PROPOGATION
	typeNumericalNote   = 11 // CUDNN_TYPE_NUMERICAL_NOTE
	typePointwiseMode   = 14 // CUDNN_TYPE_POINTWISE_MODE
	typeDescriptor      = 15 // CUDNN_TYPE_BACKEND_DESCRIPTOR
	typeBehaviourNote   = 19 // CUDNN_TYPE_BEHAVIOR_NOTE
)

// From cudnn_graph.h: each kind of descriptor, and then its attributes.
const (
	kindTensor      = 17  // CUDNN_BACKEND_TENSOR_DESCRIPTOR
	tensorAlignment = 900 // CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT
	tensorType      = 901 // CUDNN_ATTR_TENSOR_DATA_TYPE
	tensorShape     = 902 // CUDNN_ATTR_TENSOR_DIMENSIONS
	tensorStrides   = 903 // CUDNN_ATTR_TENSOR_STRIDES
	tensorID        = 906 // CUDNN_ATTR_TENSOR_UNIQUE_ID
	tensorVirtual   = 907 // CUDNN_ATTR_TENSOR_IS_VIRTUAL

	kindConvolution      = 1   // CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR
	convolutionType      = 100 // CUDNN_ATTR_CONVOLUTION_COMP_TYPE
	convolutionMode      = 101 // CUDNN_ATTR_CONVOLUTION_CONV_MODE
	convolutionDilations = 102 // CUDNN_ATTR_CONVOLUTION_DILATIONS
	convolutionStrides   = 103 // CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES
	convolutionPadAfter  = 104 // CUDNN_ATTR_CONVOLUTION_POST_PADDINGS
	convolutionPadBefore = 105 // CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS
	convolutionRank      = 106 // CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS

	kindForward        = 10  // CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
	forwardAlpha       = 700 // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA
	forwardBeta        = 701 // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA
	forwardConvolution = 702 // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC
	forwardWeights     = 703 // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W
	forwardIn          = 704 // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X
	forwardOut         = 705 // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y

	kindPointwise = 0 // CUDNN_BACKEND_POINTWISE_DESCRIPTOR
	pointwiseMode = 0 // CUDNN_ATTR_POINTWISE_MODE
	pointwiseType = 1 // CUDNN_ATTR_POINTWISE_MATH_PREC
	pointwiseNaN  = 2 // CUDNN_ATTR_POINTWISE_NAN_PROPAGATION

	kindApply      = 13  // CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR
	applyPointwise = 750 // CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR
	applyIn        = 751 // CUDNN_ATTR_OPERATION_POINTWISE_XDESC
	applyOther     = 752 // CUDNN_ATTR_OPERATION_POINTWISE_BDESC
	applyOut       = 753 // CUDNN_ATTR_OPERATION_POINTWISE_YDESC

	kindGraph       = 15  // CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR
	graphHandle     = 800 // CUDNN_ATTR_OPERATIONGRAPH_HANDLE
	graphOperations = 801 // CUDNN_ATTR_OPERATIONGRAPH_OPS

	kindHeuristics    = 4   // CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR
	heuristicsMode    = 200 // CUDNN_ATTR_ENGINEHEUR_MODE
	heuristicsGraph   = 201 // CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH
	heuristicsResults = 202 // CUDNN_ATTR_ENGINEHEUR_RESULTS

	kindConfig   = 3   // CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
	configEngine = 300 // CUDNN_ATTR_ENGINECFG_ENGINE

	kindEngine      = 2    // CUDNN_BACKEND_ENGINE_DESCRIPTOR
	engineIndex     = 1301 // CUDNN_ATTR_ENGINE_GLOBAL_INDEX
	engineNumerics  = 1303 // CUDNN_ATTR_ENGINE_NUMERICAL_NOTE
	engineBehaviour = 1305 // CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE

	kindPlan      = 5   // CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR
	planHandle    = 400 // CUDNN_ATTR_EXECUTION_PLAN_HANDLE
	planConfig    = 401 // CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG
	planWorkspace = 402 // CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE

	kindPack      = 16   // CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR
	packIDs       = 1000 // CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS
	packPointers  = 1001 // CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS
	packWorkspace = 1003 // CUDNN_ATTR_VARIANT_PACK_WORKSPACE
)
