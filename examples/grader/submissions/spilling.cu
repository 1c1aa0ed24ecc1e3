// The launch bounds leave too few registers for the array.
__global__ void __launch_bounds__(1024, 1) mix(double *values, int rounds) {
  double held[48];
#pragma unroll
  for (int i = 0; i < 48; i++) held[i] = values[i * rounds];
  for (int round = 0; round < rounds; round++) {
#pragma unroll
    for (int i = 0; i < 48; i++) held[i] = held[i] * held[(i + 7) % 48] + values[round];
  }
#pragma unroll
  for (int i = 0; i < 48; i++) values[i * rounds] = held[i];
}
