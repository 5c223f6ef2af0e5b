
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
