__global__ void scale(float *values, float factor) { values[threadIdx.x] *= facter; }
