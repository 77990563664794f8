/* Times MPI_Allreduce as `yonder bench all-reduce` times ours: float32 in place, the slowest rank's time, and the
   median of five runs. bench/collectives compiles it.

   usage: mpi_all_reduce SECONDS SIZE... */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static double time_calls(float* data, int count, long calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  double seconds = -MPI_Wtime();
  for (long call = 0; call < calls; ++call)
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  seconds += MPI_Wtime();
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

static int compare(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) - (*(const double*)left < *(const double*)right);
}

int main(int count, char** words) {
  int rank = 0;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int word = 2; word < count; ++word) {
    const int elements = (int)(atol(words[word]) / sizeof(float));
    float* data = calloc((size_t)elements, sizeof(float));
    if (data == NULL) MPI_Abort(MPI_COMM_WORLD, 1);
    const double share = atof(words[1]) / 6;
    long calls = 1;
    time_calls(data, elements, calls);
    double seconds = time_calls(data, elements, calls);
    while (seconds < share / 4) seconds = time_calls(data, elements, calls *= 2);
    calls = (long)((double)calls * share / seconds);
    if (calls < 1) calls = 1;
    double runs[5];
    for (int run = 0; run < 5; ++run) runs[run] = time_calls(data, elements, calls);
    qsort(runs, 5, sizeof(double), compare);
    if (rank == 0) printf("{\"size\": %s, \"time_us\": %f}\n", words[word], runs[2] / (double)calls * 1e6);
    free(data);
  }
  return MPI_Finalize();
}
