// Scores the JSON records on standard input, and prints the bits of each prediction.
// Usage: client ADDRESS MODEL
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"

	"client/inference"

	"google.golang.org/grpc"
)

func checkError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	var records []map[string]interface{}
	checkError(json.NewDecoder(os.Stdin).Decode(&records))
	connection, err := grpc.Dial(os.Args[1], grpc.WithInsecure())
	checkError(err)
	client, model := inference.NewGRPCInferenceServiceClient(connection), os.Args[2]
	metadata, err := client.ModelMetadata(context.Background(), &inference.ModelMetadataRequest{Name: model})
	checkError(err)

	request := &inference.ModelInferRequest{ModelName: model}
	for _, feature := range metadata.Features {
		contents := &inference.InferTensorContents{}
		for _, record := range records {
			switch value := record[feature.Name].(type) {
			case string:
				contents.BytesContents = append(contents.BytesContents, []byte(value))
			case float64:
				contents.Fp64Contents = append(contents.Fp64Contents, value)
			}
		}
		request.Inputs = append(request.Inputs, &inference.InferTensor{
			Name:     feature.Name,
			Datatype: feature.Datatype,
			Shape:    []int64{int64(len(records))},
			Contents: contents,
		})
	}
	response, err := client.ModelInfer(context.Background(), request)
	checkError(err)
	for _, prediction := range response.Outputs[0].Contents.Fp64Contents {
		fmt.Println(math.Float64bits(prediction))
	}
}
