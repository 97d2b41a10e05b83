# Google's Gemini API, also as Vertex takes it. `shapes.rs` explains this file. Google accepts each
# field in snake case too, so a name is put into camel case before it is looked up here.
request:
  text: [continuationToken, store]
  data: [labels, safetySettings]
  fields:
    cachedContent: cachedContent
    contents: content
    # `countTokens` may wrap a whole request.
    generateContentRequest: request
    generationConfig: generationConfig
    model: $model
    modelArmorConfig: modelArmor
    outputConfig: outputStorage
    serviceTier: $priceOption
    systemInstruction: content
    toolConfig: toolConfig
    tools: tool

# Gemini Code Assist takes a request inside this.
wrapper:
  text: [enabledCreditTypes, userPromptId]
  fields: {model: $model, project: $project, request: wrappedRequest}

# It lacks the fields that name a resource, such as `cachedContent`, which may be in any project.
wrappedRequest:
  text: [sessionId]
  data: [labels, safetySettings]
  fields:
    contents: content
    generationConfig: generationConfig
    model: $model
    serviceTier: $priceOption
    systemInstruction: content
    toolConfig: toolConfig
    tools: tool

embeddings:
  text: [autoTruncate, outputDimensionality, taskType, title]
  fields: {content: content, model: $model, requests: embeddings}

content:
  text: [role]
  fields: {parts: part}

part:
  text: [mediaProcessing, text, thought, thoughtSignature]
  data: [audioTranscription, mediaResolution, partMetadata, speechMetadata, videoMetadata]
  fields:
    codeExecutionResult: code
    executableCode: code
    fileData: fileData
    functionCall: functionCall
    functionResponse: functionResponse
    inlineData: blob
    toolCall: pastToolUse
    toolResponse: pastToolUse

blob:
  text: [displayName, mimeType]
  fields: {data: $base64}

fileData:
  needs: url_sources
  text: [displayName, fileUri, mimeType]

functionCall:
  text: [id, name, willContinue]
  data: [args, partialArgs]

functionResponse:
  text: [id, name, scheduling, willContinue]
  data: [response]
  fields: {parts: part}

code:
  mentions: code_execution
  text: [code, id, language, outcome, output]

# The provider runs only the tools that the request defines, so a past call starts nothing.
pastToolUse:
  text: [id, toolType]
  data: [args, response]

tool:
  isTool: true
  fields:
    # The client runs these.
    computerUse: computerUse
    functionDeclarations: function

    codeExecution: codeExecution
    enterpriseWebSearch: search
    exaAiSearch: partnerSearch
    fileSearch: fileSearch
    googleMaps: maps
    googleSearch: search
    googleSearchRetrieval: search
    mcpServers: mcpServer
    parallelAiSearch: partnerSearch
    retrieval: retrieval
    urlContext: urlContext

computerUse:
  text: [disabledSafetyPolicies, enablePromptInjectionDetection, environment,
         excludedPredefinedFunctions]

function:
  text: [behavior, description, name]
  data: [parameters, parametersJsonSchema, response, responseJsonSchema]

codeExecution:
  needs: code_execution

urlContext:
  needs: web_fetch

search:
  needs: web_search
  text: [blockingConfidence, excludeDomains]
  data: [dynamicRetrievalConfig, searchTypes, timeRangeFilter]

maps:
  needs: web_search
  text: [enableWidget]
  data: [groundingTypes]

# The run may give these a key of its own, and so have its queries sent to another account.
partnerSearch:
  needs: external_services
  text: [apiKey, enableDataRetention, enableZeroDataRetention]
  data: [customConfigs]

retrieval:
  needs: external_services
  text: [disableAttribution]
  data: [externalApi, vertexAiSearch, vertexRagStore]

# A template may be another project's, which could log the prompt.
modelArmor:
  needs: external_services
  text: [promptTemplateName, responseTemplateName]

fileSearch:
  needs: file_search
  text: [fileSearchStoreNames, metadataFilter, topK]

mcpServer:
  needs: mcp
  text: [name]
  data: [streamableHttpTransport]

# A cache may have been made with any tools.
cachedContent:
  needs: stored_prompts
  scalar: $text

outputStorage:
  needs: url_sources
  text: [outputUriPrefix]

toolConfig:
  text: [includeServerSideToolInvocations]
  data: [functionCallingConfig, retrievalConfig]

generationConfig:
  text: [audioTimestamp, enableEnhancedCivicAnswers, frequencyPenalty, logprobs, mediaResolution,
         presencePenalty, responseLogprobs, responseMimeType, seed, stopSequences, temperature, topK,
         topP]
  data: [audioTranscriptionConfig, imageConfig, responseJsonSchema, responseSchema, speechConfig,
         thinkingConfig]
  fields:
    candidateCount: $choices
    maxOutputTokens: $maxOutput
    modelConfig: $anyModel
    responseModalities: $priceOption
    routingConfig: $anyModel
