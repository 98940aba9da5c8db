package framefile

// DecodeJSON lets the fuzzer reach the parser without opening the paths that it makes up.
var DecodeJSON = decodeJSON
