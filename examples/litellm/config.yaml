model_list:
  - model_name: chat
    model_info: {id: cheap}
    litellm_params:
      model: openai/mock
      api_base: http://127.0.0.1:8090/cheap
      api_key: none
      input_cost_per_token: 0.000005
      output_cost_per_token: 0.000005
  - model_name: chat
    model_info: {id: steady}
    litellm_params:
      model: openai/mock
      api_base: http://127.0.0.1:8090/steady
      api_key: none
      input_cost_per_token: 0.000015
      output_cost_per_token: 0.000015
  - model_name: chat
    model_info: {id: premium}
    litellm_params:
      model: openai/mock
      api_base: http://127.0.0.1:8090/premium
      api_key: none
      input_cost_per_token: 0.00005
      output_cost_per_token: 0.00005

litellm_settings:
  callbacks: stream_agent.litellm.callback
  disable_hf_tokenizer_download: true

general_settings:
  master_key: sk-example
