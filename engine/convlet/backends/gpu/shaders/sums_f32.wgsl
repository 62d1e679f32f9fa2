// A convolution's arithmetic in floats. `Weights` takes four inputs to four outputs.

alias Quad = vec4f;
alias Weights = mat4x4f;
alias Sum = vec4f;

fn fetch(index: i32) -> Quad { return x[index]; }
fn blank() -> Quad { return Quad(); }
fn multiply_add(sum: Sum, block: Weights, quad: Quad) -> Sum { return sum + block * quad; }
fn joined(a: Sum, b: Sum) -> Sum { return a + b; }
fn biased(sum: Sum, quad: i32) -> vec4f { return sum + bitcast<vec4f>(header[quad]); }
