// Every shader has this file, the constants of its Dispatch, its parameters as `p`, and for each
// tensor the functions of tensor.wgsl.

const LOWEST = -3.4028234e38;

fn from_floats(quad: vec4f, zero: i32) -> vec4f { return quad; }
fn from_bytes(quad: u32, zero: i32) -> vec4f { return vec4f(unpack4xU8(quad)) - f32(zero); }
fn to_floats(steps: vec4f, zero: i32) -> vec4f { return steps; }

fn to_bytes(steps: vec4f, zero: i32) -> u32 {
    return pack4xU8(vec4u(clamp(round(steps) + f32(zero), vec4f(0), vec4f(255))));
}

// Which lanes of a quad of the output are channels.
fn in_use(quad: i32) -> vec4<bool> { return 4 * quad + vec4i(0, 1, 2, 3) < vec4i(p.channels); }

// Workgroups in a line are laid out in rows of 32768.
fn group_index(group: vec3u) -> i32 { return i32(group.y * 32768u + group.x); }

// GPUs need not get exp() right near the ends of the float range.
fn logistic(v: vec4f) -> vec4f { return 1 / (1 + exp(min(-v, vec4f(80)))); }

// Formula 7.1.26 of Abramowitz and Stegun.
fn error_function(v: vec4f) -> vec4f {
    let t = 1 / (1 + 0.3275911 * abs(v));
    let series = (((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t;
    return sign(v) * (1 - (series + 0.254829592) * t * exp(-v * v));
}

fn activate(v: vec4f) -> vec4f {
    let negative = v < vec4f(0);
    switch ACTIVATION {
        case CLAMP: { return clamp(v, vec4f(p.alpha), vec4f(p.beta)); }
        case LEAKY_RELU: { return select(v, v * p.alpha, negative); }
        case HARD_SIGMOID: { return saturate(v * p.alpha + p.beta); }
        case HARD_SWISH: { return v * saturate(v / 6 + 0.5); }
        case SIGMOID: { return logistic(v); }
        case SILU: { return v * logistic(v); }
        case TANH: { return tanh(clamp(v, vec4f(-10), vec4f(10))); }
        case GELU: { return v * (0.5 + 0.5 * error_function(v * 0.707106781)); }
        case GELU_TANH: { return v * logistic(v * (1.59576912 + 0.0713548163 * v * v)); }
        case ERF: { return error_function(v); }
        case ELU: { return select(v, p.alpha * (exp(min(v, vec4f(0))) - 1), negative); }
        case SOFTPLUS: { return max(v, vec4f(0)) + log(1 + exp(-abs(v))); }
        case EXP: { return exp(v); }
        case LOG: { return log(v); }
        case SQRT: { return sqrt(v); }
        default: { return abs(v); }
    }
}
