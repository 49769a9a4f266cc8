// Runs a SavedModel in TensorFlow's C++ runtime, and writes the output's raw values to standard output.
// Usage: FOLDER OUTPUT_OPERATION, then for each input: OPERATION DTYPE RANK SIZES... Values come on standard input.
#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"

#define MAX_INPUTS 16

static void require(int ok, const char *message) {
    if (!ok) {
        fprintf(stderr, "%s\n", message);
        exit(1);
    }
}

int main(int argc, char **argv) {
    TF_Status *status = TF_NewStatus();
    TF_Graph *graph = TF_NewGraph();
    const char *tag = "serve";
    TF_Session *session =
        TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
    require(TF_GetCode(status) == TF_OK, TF_Message(status));

    TF_Output inputs[MAX_INPUTS], output = {TF_GraphOperationByName(graph, argv[2]), 0};
    TF_Tensor *values[MAX_INPUTS], *result;
    int count = 0;
    for (int next = 3; next < argc && count < MAX_INPUTS; count++) {
        inputs[count] = (TF_Output){TF_GraphOperationByName(graph, argv[next++]), 0};
        int dtype = atoi(argv[next++]), rank = atoi(argv[next++]);
        int64_t sizes[3];
        size_t bytes = TF_DataTypeSize(dtype);
        for (int axis = 0; axis < rank; axis++) bytes *= sizes[axis] = atoi(argv[next++]);
        values[count] = TF_AllocateTensor(dtype, sizes, rank, bytes);
        require(fread(TF_TensorData(values[count]), 1, bytes, stdin) == bytes, "too few values");
    }
    TF_SessionRun(session, NULL, inputs, values, count, &output, &result, 1, NULL, 0, NULL, status);
    require(TF_GetCode(status) == TF_OK, TF_Message(status));
    fwrite(TF_TensorData(result), 1, TF_TensorByteSize(result), stdout);
    return 0;
}
