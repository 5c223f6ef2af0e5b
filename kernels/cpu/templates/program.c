
$declarations

static const Code codes[] = {
$codes
};
static const Stage stages[] = {
$stages
};
static const Kernel kernels[] = {
$kernels
};
static const Packing packings[] = {
$packings
};
static const int64_t operands[] = {$operands};

ENGINE_API const Program aoe_program = {codes, stages, kernels, packings, operands, $sizes};
// The number of weights that no kernel reads once they are packed, and then those.
ENGINE_API const int64_t aoe_only_packed[] = {$only_packed};
