ARG BASE_IMAGE=node:22-slim
FROM ${BASE_IMAGE}

ENV NODE_ENV=production NODE_PATH=/app/node_modules
WORKDIR /app
COPY package.json package-lock.json ./
COPY builder/package.json builder/package-lock.json builder/
RUN npm ci --omit=dev --ignore-scripts && npm ci --prefix builder --ignore-scripts && npm cache clean --force
COPY *.js ./
# The image is its own builder, so that native dependencies fit.
COPY build ./
COPY builder/*.js builder/
RUN ln -s /app/build /usr/local/bin/build

USER 65532:65532
EXPOSE 8888
ENTRYPOINT ["node", "/app/server.js"]
