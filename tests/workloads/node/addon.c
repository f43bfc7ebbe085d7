/* An addon for known.js. It declares what it needs of Node-API, so that it needs no header. */
#include <stddef.h>

typedef void *callback(void *env, void *call);

int napi_create_function(void *env, const char *name, size_t length, callback *function, void *data,
			 void **result);
int napi_set_named_property(void *env, void *object, const char *name, void *value);
int napi_get_cb_info(void *env, void *call, size_t *count, void **arguments, void **self,
		     void **data);
int napi_call_function(void *env, void *self, void *function, size_t count, void **arguments,
		       void **result);

static void *addon_burn(void *env, void *call)
{
	(void)env, (void)call;
	for (volatile int i = 0; i < 100000; i++)
		continue;
	return NULL;
}

static void *addon_relay(void *env, void *call)
{
	void *function, *self, *result;

	napi_get_cb_info(env, call, &(size_t){ 1 }, &function, &self, NULL);
	napi_call_function(env, self, function, 0, NULL, &result);
	return result;
}

static void function_export(void *env, void *exports, const char *name, callback *function)
{
	void *value;

	napi_create_function(env, name, (size_t)-1, function, NULL, &value);
	napi_set_named_property(env, exports, name, value);
}

void *napi_register_module_v1(void *env, void *exports);

void *napi_register_module_v1(void *env, void *exports)
{
	function_export(env, exports, "burn", addon_burn);
	function_export(env, exports, "relay", addon_relay);
	return exports;
}
