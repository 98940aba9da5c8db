BpixelsJ
rßBÈ,!œ‘í