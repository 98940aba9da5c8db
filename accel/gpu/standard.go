package gpu

func standardKernel(*Build) (Kernel, error) { return nil, nil }
